// Each function asks for memory through another part of the C++ library, and keeps it.
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#define OWN extern "C" __attribute__((noinline))

static void *volatile kept;
static volatile size_t count = 1000;

struct widget {
	__attribute__((noinline)) widget()
	{
		kept = new char[count * 100];
	}
};

OWN void by_new()
{
	kept = new char[count * 100]; // new
}

OWN void by_vector()
{
	auto *numbers = new std::vector<long>;

	numbers->reserve(count * 20); // reserve
	kept = numbers;
}

OWN void by_string()
{
	auto *text = new std::ostringstream;

	for (size_t i = 0; i < count; i++)
		*text << std::string(100, 'x');
	kept = text;
}

OWN void by_maps()
{
	auto *tree = new std::map<size_t, std::string>;
	auto *table = new std::unordered_map<size_t, std::shared_ptr<long>>;

	for (size_t i = 0; i < count; i++) {
		(*tree)[i].resize(50);
		(*table)[i] = std::make_shared<long>(i);
	}
	kept = tree;
	kept = table;
}

OWN void by_strdup()
{
	kept = strdup(std::string(count * 100, 'x').c_str());
}

OWN void by_constructor()
{
	auto *widgets = new std::vector<widget>;

	widgets->emplace_back();
	kept = widgets;
}

int main()
{
	by_new();
	by_vector();
	by_string();
	by_maps();
	by_strdup();
	std::thread(by_constructor).join();
}
