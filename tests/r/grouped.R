# Makes grouped.json, and the tables that it is about. Run from the project's root, with the packages below installed.
suppressMessages({
  library(lmerTest); library(emmeans); library(glmmTMB); library(clubSandwich)
  library(jsonlite)
})
from <- function(name, package) get(data(list = name, package = package, envir = environment()))
tables <- list(
  sleepstudy = from("sleepstudy", "lme4"), dyestuff2 = from("Dyestuff2", "lme4"), penicillin = from("Penicillin", "lme4"),
  pastes = from("Pastes", "lme4")[1:3], cake = from("cake", "lme4")[c(1, 2, 4, 5)], cbpp = from("cbpp", "lme4"),
  grouseticks = from("grouseticks", "lme4")[2:6], orthodont = as.data.frame(from("Orthodont", "nlme")),
  oats = as.data.frame(from("Oats", "nlme")), bacteria = from("bacteria", "MASS")[c("y", "week", "ID", "trt")],
  epil = from("epil", "MASS")[1:7], grunfeld = from("Grunfeld", "AER"),
  fatalities = from("Fatalities", "AER")[c("state", "year", "beertax", "unemp", "jail", "fatal", "pop")],
  cigarettes = from("CigarettesSW", "AER"), petersen = subset(from("PetersenCL", "sandwich"), firm <= 120),
  mroz = subset(from("PSID1976", "AER"), wage > 0)[c("wage", "education", "experience", "meducation", "feducation", "hours", "age", "youngkids")]
)
for (name in names(tables)) write.csv(tables[[name]], sprintf("tests/data/%s.csv", name), row.names = FALSE)
read <- function(name) read.csv(sprintf("tests/data/%s.csv", name))
case <- function(data, formula, options, ...) list(data = data, formula = formula, options = options, ...)

linear <- function(data, formula, reml = TRUE, means = NULL, weights = NULL) {
  d <- read(data)
  d$.w <- if (is.null(weights)) 1 else d[[weights]]
  control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11), check.conv.singular = "ignore")
  m <- lmer(as.formula(gsub("C(", "factor(", formula, fixed = TRUE)), d, REML = reml, weights = .w, control = control)
  table <- coef(summary(m))
  variances <- as.data.frame(VarCorr(m))
  tests <- anova(m, type = 2)
  adjusted <- if (!is.null(means)) summary(emmeans(m, means, lmer.df = "satterthwaite", weights = "proportional"))
  case(data, formula, c(list(reml = reml), weights = weights),
    estimate = table[, 1], se = table[, 2], df = table[, 3], llf = as.numeric(logLik(m)), aic = AIC(m), sigma = sigma(m),
    sd = sort(head(variances$sdcor[is.na(variances$var2)], -1)), correlation = variances$sdcor[!is.na(variances$var2)],
    fitted = head(fitted(m), 12), statistic = tests$`F value`, f_df = tests$DenDF,
    means = if (!is.null(means)) list(of = means, estimate = adjusted$emmean, se = adjusted$SE, df = adjusted$df))
}

generalised <- function(data, formula, family, points) {
  d <- read(data)
  if (data == "bacteria") d$y <- d$y == "y"
  model <- as.formula(gsub("C(", "factor(", formula, fixed = TRUE))
  if (family == "negbin") {  # glmer.nb does not maximise over theta jointly.
    m <- glmmTMB(model, d, family = nbinom2)
    table <- coef(summary(m))$cond
    sd <- unlist(lapply(VarCorr(m)$cond, attr, "stddev"))
  } else {
    control <- glmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10), tolPwrss = 1e-13)
    m <- glmer(model, d, family = family, nAGQ = points, control = control)
    table <- coef(summary(m))
    sd <- unlist(lapply(VarCorr(m), attr, "stddev"))
  }
  # With quadrature, lme4 leaves the saturated model's part out of the likelihood of counts.
  case(data, formula, c(list(family = family, points = points), event = if (data == "bacteria") "y"),
    estimate = table[, 1], se = table[, 2], sd = sort(unname(sd)),
    llf = if (points == 1 || data == "bacteria") as.numeric(logLik(m)), theta = if (family == "negbin") sigma(m))
}

few <- function(data, formula, cluster, ours = formula, joint = NULL) {
  d <- read(data)
  m <- if (grepl("|", formula, fixed = TRUE)) AER::ivreg(as.formula(formula), data = d) else lm(as.formula(formula), d)
  v <- vcovCR(m, d[[cluster]], "CR2")
  kept <- !grepl("factor", names(coef(m))) & (names(coef(m)) != "(Intercept)" | !grepl("factor", formula))
  table <- coef_test(m, v)[kept, ]
  test <- if (!is.null(joint)) Wald_test(m, constrain_zero(joint), v, test = "HTZ")
  case(data, ours, list(cluster = cluster, cov = "CR2"), names = names(coef(m))[kept], se = table$SE, df = table$df_Satt,
    joint = if (!is.null(joint)) list(terms = joint, f = test$Fstat, df = test$df_denom, p = test$p_val))
}

answers <- list(
  linear = list(
    linear("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
    linear("sleepstudy", "Reaction ~ Days + (Days || Subject)", reml = FALSE),
    linear("dyestuff2", "Yield ~ 1 + (1 | Batch)"),
    linear("penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
    linear("pastes", "strength ~ 1 + (1 | batch/cask)"),
    linear("cake", "angle ~ recipe + temp + (1 | recipe:replicate)"),
    linear("orthodont", "distance ~ Sex + age + (age | Subject)", means = "Sex"),
    linear("oats", "yield ~ Variety + nitro + (1 | Block/Variety)", means = "Variety"),
    linear("chicks", "weight ~ Time + C(Diet) + (Time | Chick)"),
    linear("fatalities", "log(fatal) ~ beertax + jail + (1 + unemp | state) + (1 | year)"),
    linear("grunfeld", "log(invest) ~ log(value) + (1 | firm) + (0 + log(capital) | year)", weights = "value"),
    linear("grouseticks", "log1p(TICKS) ~ HEIGHT + (1 | BROOD) + (1 | LOCATION) + (1 | YEAR)")
  ),
  generalised = list(
    generalised("cbpp", "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", "binomial", 1),
    generalised("cbpp", "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", "binomial", 3),
    generalised("bacteria", "y ~ trt + week + (1 | ID)", "binomial", 25),
    generalised("epil", "y ~ trt + log(base) + (1 | subject)", "poisson", 9),
    generalised("epil", "y ~ trt + log(base) + period + (1 + period | subject)", "poisson", 1),
    generalised("grouseticks", "TICKS ~ C(YEAR) + scale(HEIGHT) + (1 | BROOD) + (1 | LOCATION)", "poisson", 1),
    generalised("epil", "y ~ trt + log(base) + (1 | subject)", "negbin", 1),
    generalised("fatalities", "fatal ~ beertax + offset(log(pop)) + (1 | state) + (1 | year)", "negbin", 1)
  ),
  few = list(
    few("chicks", "weight ~ Time + I(Diet == 2) + I(Diet == 3)", "Chick"),
    few("grunfeld", "invest ~ value + capital", "firm", joint = c("value", "capital")),
    few("fatalities", "log(fatal) ~ beertax + unemp + factor(state) + factor(year)", "state",
      "log(fatal) ~ beertax + unemp | state + year", c("beertax", "unemp")),
    few("grunfeld", "invest ~ value + factor(firm) + factor(year)", "firm", "invest ~ value | firm + year"),
    few("cigarettes", "log(packs) ~ log(income) + log(price) | log(income) + tax", "state",
      "log(packs) ~ log(income) | log(price) ~ tax")
  )
)
write(toJSON(answers, digits = NA, auto_unbox = TRUE, null = "null"), "tests/r/grouped.json")
