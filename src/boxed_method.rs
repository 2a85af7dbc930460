//! Keeps `#[async_trait]` from doubling the time that this crate takes to compile.

/// Spells out a method of an `#[async_trait]` trait whose body gets its future from elsewhere.
///
/// Under the lifetime bounds of such a method, the compiler cannot reuse its proof that
/// DataFusion's plans and expressions are `Send`, and each new proof takes over ten seconds.
macro_rules! boxed_method {
    (fn $name:ident<$($life:lifetime),+>($($parameters:tt)*) -> $output:ty $body:block) => {
        fn $name<$($life,)+ 'future>(
            $($parameters)*
        ) -> futures::future::BoxFuture<'future, $output>
        where
            $($life: 'future,)+
            Self: 'future,
        $body
    };
}
