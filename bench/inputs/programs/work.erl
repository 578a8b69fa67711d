%% Sorts and matches records.
-module(work).
-export([main/1]).
-mode(compile).

fibonacci(N) when N < 2 -> N;
fibonacci(N) -> fibonacci(N - 1) + fibonacci(N - 2).

round() ->
    Records = lists:sort([{I * 7919 rem 10007, integer_to_list(I)} || I <- lists:seq(1, 10000)]),
    maps:size(maps:from_list(Records)) + fibonacci(29).

main(_) -> [round() || _ <- lists:seq(1, 100)].
