"""``python -m srdata``, which ``torchrun -m srdata`` also uses."""

from srdata.cli import main

if __name__ == "__main__":
    main(prog_name="srdata")
