"""`python -m ocgnn_scale`, which is how torchrun starts the command."""

from ocgnn_scale.cli import main

main()
