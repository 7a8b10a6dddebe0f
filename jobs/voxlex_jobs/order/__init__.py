"""Tests of whether the order of attribute sets agrees with ratings."""
