/* Three readers of a cache, which a snapshot keeps locked. A pool of threads has nothing to do. */
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "spin.h"

std::mutex cache_lock;
static std::mutex jobs_lock;
static std::condition_variable jobs_ready;
static std::atomic<bool> is_over;

KEEP static void copy_entries()
{
	SPIN(20);
}

/* Not KEEP, so that it ends in a jump to pthread_mutex_unlock. */
__attribute__((noinline)) void snapshot()
{
	std::lock_guard<std::mutex> guard(cache_lock);

	copy_entries();
}

KEEP void lookup()
{
	std::lock_guard<std::mutex> guard(cache_lock);
}

KEEP static void serve()
{
	while (!is_over) {
		lookup();
		std::this_thread::sleep_for(std::chrono::microseconds(500));
	}
}

KEEP static void take_jobs()
{
	std::unique_lock<std::mutex> guard(jobs_lock);

	jobs_ready.wait(guard, [] { return is_over.load(); });
}

KEEP static void save(int rounds)
{
	while (rounds--) {
		snapshot();
		std::this_thread::sleep_for(std::chrono::milliseconds(3));
	}
	std::lock_guard<std::mutex> guard(jobs_lock);
	is_over = true;
	jobs_ready.notify_all();
}

int main(int argc, char **argv)
{
	std::vector<std::thread> threads;

	for (int i = 0; i < 11; i++)
		threads.emplace_back(i < 3 ? serve : take_jobs);
	threads.emplace_back(save, argc > 1 ? atoi(argv[1]) : 40);
	for (auto &thread : threads)
		thread.join();
}
