foreach family : ['least_squares', 'grouping', 'rolling', 'quantile_fit']
  families += {'polynomial' / family: ['float64']}
endforeach
