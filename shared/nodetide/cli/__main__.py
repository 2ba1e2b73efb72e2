from nodetide.cli import main

main()
