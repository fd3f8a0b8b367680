"""`python -m bnp_audition` runs `bnp-audition`."""

from bnp_audition.cli import main

if __name__ == "__main__":
    main()
