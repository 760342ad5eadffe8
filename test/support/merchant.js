export const merchant = (stripe, options) => stripe.merchant(options);
