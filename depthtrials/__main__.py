from depthtrials.cli import main

main()
