"""The first-level general linear model: responses, design matrix, fit and contrasts."""
