"""Explicit vectors for Numba, their loads and stores, and the steps that only move values."""
