verde aquí ave gato
verde ave corre azul perro
gato duerme canta aquí perro
rojo duerme aquí canta
