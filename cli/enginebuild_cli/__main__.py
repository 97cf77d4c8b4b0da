from enginebuild_cli.main import main

main()
