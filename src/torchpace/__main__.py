from torchpace.cli.app import main

main()
