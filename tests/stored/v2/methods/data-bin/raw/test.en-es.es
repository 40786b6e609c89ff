corre rojo perro canta
corre perro canta azul
gato duerme azul canta verde
aquí perro azul
