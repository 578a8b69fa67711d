/* Locks in variables of many shapes. It prints each one's name and its address in the file. */
#include <array>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <pthread.h>

extern "C" char __executable_start;

struct Empty {
};

struct Counted {
	long hits[8];
	std::mutex lock;
};

struct Cache : Empty, Counted {
	pthread_rwlock_t index;
	std::condition_variable filled;
};

pthread_mutex_t plain = PTHREAD_MUTEX_INITIALIZER;
static std::mutex hidden;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
Cache cache;
Counted stripes[5];
std::mutex grid[2][3];
std::array<std::mutex, 4> shards;

namespace db
{
std::mutex log_lock;
}

#define SHOW(lock) printf("%s %td\n", #lock, (char *)&(lock) - &__executable_start)

int main()
{
	static Counted local;

	SHOW(plain);
	SHOW(hidden);
	SHOW(changed);
	SHOW(cache.lock);
	SHOW(cache.index);
	SHOW(cache.filled);
	SHOW(stripes[3].lock);
	SHOW(grid[1][2]);
	SHOW(shards[2]);
	SHOW(db::log_lock);
	SHOW(local.lock);
}
