// A std::mutex on the heap, which one function holds while another waits for it.
#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <unistd.h>

static std::atomic<bool> is_held;

extern "C" __attribute__((noinline)) void rebuild(std::mutex &lock)
{
	std::lock_guard<std::mutex> guard(lock);

	is_held = true;
	usleep(900000);
}

extern "C" __attribute__((noinline)) void query(std::mutex &lock)
{
	std::lock_guard<std::mutex> guard(lock);
}

int main()
{
	auto lock = std::make_unique<std::mutex>();
	std::thread holder([&] { rebuild(*lock); });

	pthread_setname_np(pthread_self(), "waiter");
	while (!is_held)
		continue;
	query(*lock);
	holder.join();
}
