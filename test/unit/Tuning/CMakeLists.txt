add_convopt_unittest(CacheTests CacheTest.cpp LINK ConvOptCache)

add_convopt_unittest(TunerTests TunerTest.cpp LINK ConvOptTuner)
add_dependencies(TunerTests ConvOptEmulator)
