from fairseq_ext.cli.main import main

main()
