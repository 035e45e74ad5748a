families += {'decision/decisions': ['float32', 'float64'], 'decision/regression': ['float64']}
