from threadbench._cli.app import main

main()
