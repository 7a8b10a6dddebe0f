"""Papers that jobs of several subjects cite. The report lists each once if it is spelt once."""

ENDRES = (
    "Endres, D., Adam, R., Giese, M. A., & Noppeney, U. (2012). Understanding the semantic "
    "structure of human fMRI brain recordings with formal concept analysis. ICFCA 2012."
)
MITCHELL = (
    "Mitchell, T. M., et al. (2008). Predicting human brain activity associated with the "
    "meanings of nouns. Science, 320, 1191–1195."
)
RUAN = (
    "Ruan, Y.-P., Ling, Z.-H. and Hu, Y. (2016). Exploring semantic representation in brain "
    "activity using word embeddings. Proceedings of EMNLP."
)
