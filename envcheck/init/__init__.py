"""`envcheck init`: a matrix that a working target passes."""
