add_convopt_library(ConvOptCompiler IR
  Arrangements.cpp
  ChooseFusions.cpp
  Compiler.cpp
  Configure.cpp
  Correction.cpp
  Dialects.cpp
  Flags.cpp
  JoinVariants.cpp
  Layouts.cpp
  Literals.cpp
  MergePacking.cpp
  Nesting.cpp
  Options.cpp
  Pipeline.cpp
  Plan.cpp
  Problem.cpp
  ShareKernels.cpp
  Source.cpp
  Space.cpp
  Spills.cpp
  SplitVariants.cpp
  LINK ConvOptConversion ConvOptProgram)
