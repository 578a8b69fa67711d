// Work for a C++ compiler: many instantiations of the standard library's heavier templates.
#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <regex>
#include <sstream>
#include <unordered_map>
#include <variant>
#include <vector>

template <int N> struct Account {
	std::string owner;
	std::variant<long, double, std::string> balance;
	std::vector<std::shared_ptr<Account>> partners;
};

template <int N> std::string ledger(const std::vector<std::string> &names)
{
	std::unordered_map<std::string, Account<N>> accounts;
	std::multimap<size_t, std::function<void(std::ostream &)>> lines;
	std::deque<Account<N>> queue;
	std::ostringstream out;

	for (const auto &name : names)
		queue.push_back(accounts[name] = Account<N>{ name, double(N), {} });
	std::stable_sort(queue.begin(), queue.end(),
			 [](const auto &a, const auto &b) { return a.balance < b.balance; });
	for (const auto &account : queue)
		lines.emplace(account.owner.size(), [account](std::ostream &to) {
			std::visit([&](const auto &value) { to << value << N; }, account.balance);
		});
	for (const auto &line : lines)
		line.second(out);
	if constexpr (N > 0)
		out << ledger<N - 1>(names);
	return out.str();
}

std::string statement(const std::vector<std::string> &names)
{
	return std::regex_replace(ledger<3>(names), std::regex("([0-9]+)\\.[0-9]*"), "$1");
}
