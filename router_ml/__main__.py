from router_ml.cli import main

main()
