"""What the Makefile runs to build and check the project. None of it is shipped."""
