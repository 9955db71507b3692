"""Finding the libraries of a tree whose request names none.

The text of the sources says where to start and which flags a file needs. Only the symbols of compiled objects say what
goes into which library.
"""
