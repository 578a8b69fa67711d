procedure Shop is
   Sum : Integer := 0 with Volatile;

   procedure Count with Inline_Always is
   begin
      Sum := Sum + 1;
   end Count;

   procedure Add (N : Integer) with No_Inline is
   begin
      Count;
      Sum := Sum + N;
   end Add;

   procedure Add (N : Boolean) with No_Inline is
   begin
      Sum := Sum * Boolean'Pos (N);
   end Add;

   procedure Poll with Import, Convention => C, External_Name => "uv__poll";
begin
   Add (Sum);
   Add (Sum > 1);
   Poll;
end Shop;
