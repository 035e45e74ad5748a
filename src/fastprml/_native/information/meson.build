# These kernels read every element type themselves; only the measures of rows compute in float32.
families += {'information/measures': ['float32', 'float64']}
foreach family : ['joint_tables', 'counting', 'factorizing', 'quantiles', 'pairs', 'neighbors']
  families += {'information' / family: ['float64']}
endforeach
