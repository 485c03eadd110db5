/* Every tool's `main`. The build names the entry point. */

int CONVOPT_TOOL_ENTRY(int argc, char **argv);

int main(int argc, char **argv) { return CONVOPT_TOOL_ENTRY(argc, argv); }
