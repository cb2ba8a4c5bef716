from symscm.presentation.cli import main

raise SystemExit(main())
