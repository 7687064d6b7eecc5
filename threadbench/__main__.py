from threadbench._cli.main import main

main()
