from tffarm.cli import main

main()
