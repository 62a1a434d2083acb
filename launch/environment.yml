# Everything needed to build and test, for those without root. `launch/setup --conda` uses it,
# with the compilers for the host's own architecture.
name: overlap
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc_linux-64=14
  - gxx_linux-64=14
  - cmake>=3.25
  - ninja
  - make
  - pkg-config
  - openmpi>=5
  - onednn
  - openblas
  - libhwloc
  - fmt
  - nlohmann_json
  - cli11
  - isa-l
  - simdjson
  - utfcpp
  - libboost-headers
  - pcre2
  # Builds from number 100 on come without ICU, which would add 15 MiB to a bundle.
  - libsqlite[build_number=">=100"]
  - catch2=2
  - python>=3.10
