let[@inline never] rec spin' n a = if n = 0 then a else spin' (n - 1) (a * 3 + n)
let[@inline never] ( +! ) a b = spin' a b + 1
let () = print_int (List.fold_left ( +! ) 0 [ 1; 2 ])
