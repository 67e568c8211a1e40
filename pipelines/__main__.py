from incdt_pipelines.cli import main

main()
