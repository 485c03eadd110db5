add_subdirectory(Algebra)
add_subdirectory(Target)
