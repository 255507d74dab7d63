"""The ways to a row's nearest centre. All give the same answer, so each block takes the quickest."""
