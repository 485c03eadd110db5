add_subdirectory(Common)
add_subdirectory(conv-compile)
add_subdirectory(conv-run)
add_subdirectory(conv-tune)
