add_convopt_tool(conv-tune convoptTuneMain IR ConvTune.cpp LINK ConvOptCommandLine ConvOptTuner)
