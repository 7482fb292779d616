from codedla.cli import main

main()
