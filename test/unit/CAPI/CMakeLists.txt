add_convopt_unittest(CAPITests CAPITest.cpp LINK convopt)
add_dependencies(CAPITests ConvOptEmulator)
