project(
  'fastprml',
  'cpp',
  meson_version: '>=1.3',
  default_options: ['cpp_std=c++17', 'buildtype=release'],
)

py = import('python').find_installation(pure: false)

# Asks where the packages are without importing them: Pythran is needed only for its headers.
locate = 'import importlib.util, sys; print(*importlib.util.find_spec(sys.argv[1]).submodule_search_locations)'
xsimd_headers = run_command(py, '-c', locate, 'pythran', check: true).stdout().strip()
numpy_headers = run_command(py, '-c', locate, 'numpy', check: true).stdout().strip() / '_core/include'

checked = get_option('checked').to_string('True', 'False')
cythonize = [
  find_program('cython'), '--cplus', '-3', '--depfile', '--fast-fail',
  '-I', meson.project_source_root() / 'src',
  '-X', f'boundscheck=@checked@,initializedcheck=@checked@',
  '-X', 'wraparound=False,cdivision=True,binding=False,auto_pickle=False',
  '@INPUT@', '-o', '@OUTPUT@',
]

common_args = [
  '-isystem' + xsimd_headers,
  '-isystem' + numpy_headers,
  '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION',
  '-DNPY_TARGET_VERSION=NPY_2_0_API_VERSION',
  # Double-double arithmetic needs each rounding to happen where it is written.
  '-ffp-contract=off',
  '-fno-math-errno',
  '-fno-strict-aliasing',
  # GCC 12 warns of its own AVX-512 headers, and on Arm of xsimd's unused scalar functions.
  '-Wno-uninitialized',
  '-Wno-psabi',
  # `x != x` finds NaN in kernels that are also built for integers.
  '-Wno-tautological-compare',
]

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  sse4 = ['-msse4.2', '-mpopcnt']
  avx2 = sse4 + ['-mavx2', '-mfma', '-mf16c', '-mbmi', '-mbmi2']
  avx512 = avx2 + ['-mavx512f', '-mavx512cd', '-mavx512dq', '-mavx512bw', '-mavx512vl']
  # GCC would copy vectors in halves, and a load of the whole must then wait for both stores.
  avx2 += meson.get_compiler('cpp').get_supported_arguments(
    '-fno-tree-loop-distribute-patterns', '-mmove-max=256', '-mstore-max=256',
  )
  foreach isa, flags : {'baseline': sse4, 'avx2': avx2, 'avx512': avx512}
    instruction_sets += {isa: flags}
    if isa == get_option('widest')
      break
    endif
  endforeach
endif
if get_option('emulated')
  instruction_sets += {'emulated': ['-DXSIMD_WITH_EMULATED=1', '-DXSIMD_DEFAULT_ARCH=emulated<512>', '-O1']}
endif

install_subdir(
  'src/fastprml',
  exclude_directories: ['_native'],
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
)
subdir('src/fastprml/_native')
