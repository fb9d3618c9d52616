from broadloom.cli import main

raise SystemExit(main())
