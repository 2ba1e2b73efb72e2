"""Prices, what machines and jobs cost, and what budgets allow."""
