from tf_examples.cli.main import main

main()
