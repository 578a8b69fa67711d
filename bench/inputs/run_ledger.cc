// Runs the code of compile.cc, so that a program can be linked from many copies of it.
#include "compile.cc" // NOLINT(bugprone-suspicious-include)

extern "C" int work()
{
	std::vector<std::string> names;
	size_t size = 0;

	for (int i = 0; i < 300; i++)
		names.push_back(std::to_string(i * 7919 % 1000) + ".5");
	for (int i = 0; i < 10; i++)
		size += statement(names).size();
	return size == 0;
}
