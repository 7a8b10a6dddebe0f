from voxlex.cli.main import main

main()
