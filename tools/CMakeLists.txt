add_subdirectory(Common)
add_subdirectory(conv-compile)
add_subdirectory(conv-opt)
add_subdirectory(conv-run)
add_subdirectory(conv-tune)
add_subdirectory(Plugin)

# Last, since it gathers all of the above.
add_subdirectory(Bundle EXCLUDE_FROM_ALL)
