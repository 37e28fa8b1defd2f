"""Test sets, and scoring methods on them. torch is imported only for a model."""
