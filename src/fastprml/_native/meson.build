# Each topic lists its kernel families: 'topic/name' (a .pyx file), and the types that `real` takes.
families = {'simd/primitives': ['float32', 'float64']}
plain_modules = ['run/fastprml_cpu', 'run/pool']
python_files = ['__init__.py', 'run/__init__.py', 'simd/__init__.py']
foreach topic : ['losses', 'polynomial', 'information', 'probability', 'decision']
  subdir(topic)
  python_files += topic / '__init__.py'
endforeach

c_types = {'float32': 'float', 'float64': 'double'}
module_options = {
  'include_directories': include_directories('.'),
  'install': true,
  'limited_api': '3.11',
  'subdir': 'fastprml/_native',
}

translated = {}
foreach path : families.keys() + plain_modules
  name = path.split('/')[-1]
  python_files += path + '.pyi'
  translated += {
    path: custom_target(input: path + '.pyx', output: name + '.cpp', depfile: name + '.cpp.dep', command: cythonize),
  }
endforeach

py.install_sources(python_files, preserve_path: true, subdir: 'fastprml/_native')

# These are loaded before it is known what the CPU can run, so they get no instruction-set flags.
foreach path : plain_modules
  py.extension_module(path.split('/')[-1], translated[path], cpp_args: common_args, kwargs: module_options + {'subdir': 'fastprml/_native/run'})
endforeach

# A family is translated once, and compiled once for each instruction set and type.
foreach path, types : families
  name = path.split('/')[-1]
  foreach isa, isa_args : instruction_sets
    foreach type : types
      module = f'@name@_@isa@_@type@'
      defines = ['-DREAL=' + c_types[type], f'-DPyInit_@name@=PyInit_@module@']
      py.extension_module(module, translated[path], cpp_args: common_args + isa_args + defines, kwargs: module_options)
    endforeach
  endforeach
endforeach
