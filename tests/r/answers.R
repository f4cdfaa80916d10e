# Writes answers.json, which the tests compare with. Run it from the project's root:
#   Rscript tests/r/answers.R
# It needs car, sandwich, emmeans, brglm2 and jsonlite.
suppressMessages({ library(car); library(sandwich); library(emmeans); library(brglm2) })

files <- c(penguins = "examples/penguins.csv", birthwt = "examples/birthwt.csv", mtcars = "tests/data/mtcars.csv",
           airquality = "tests/data/airquality.csv", chicks = "tests/data/chicks.csv")
in_r <- function(formula) as.formula(gsub("C(", "factor(", formula, fixed = TRUE), env = parent.frame())
plain <- function(x) unname(as.vector(x))
errors <- function(model, covariance) plain(sqrt(diag(covariance))[names(coef(model))])

shared <- function(model, data, cluster) {
  found <- list(params = plain(coef(model)), bse = errors(model, vcov(model)), nobs = nobs(model),
                df_resid = df.residual(model), leverage = plain(hatvalues(model)),
                studentized = plain(rstudent(model)), cooks = plain(cooks.distance(model)))
  if (max(hatvalues(model)) < 0.999) {
    for (type in paste0("HC", 0:3)) found[[type]] <- errors(model, vcovHC(model, type = type))
  }
  found$HAC <- errors(model, NeweyWest(model, lag = 3, prewhite = FALSE, adjust = TRUE))
  groups <- data[rownames(model.frame(model)), cluster]
  found$clustered <- errors(model, vcovCL(model, cluster = groups, type = "HC1"))
  if (!anyNA(coef(model)) && length(labels(terms(model))) > 1 && attr(terms(model), "intercept")) {
    found$vif <- plain(as.matrix(suppressMessages(vif(model)))[, 1])
  }
  found
}

linear <- function(name, formula, cluster, weights = NULL, groups = NULL) {
  data <- read.csv(files[[name]])
  data <- data[complete.cases(data[all.vars(in_r(formula))]), ]  # So that poly() learns from the rows kept.
  data$.w <- if (is.null(weights)) 1 else data[[weights]]
  model <- lm(in_r(formula), data, weights = .w)
  about <- summary(model)
  found <- c(list(model = "ols", data = files[[name]], formula = formula, cluster = cluster, weights = weights),
             shared(model, data, cluster),
             list(sigma = about$sigma, rsquared = about$r.squared, rsquared_adj = about$adj.r.squared,
                  fvalue = about$fstatistic[[1]], llf = c(logLik(model)), resid = plain(resid(model)),
                  pvalues = plain(about$coefficients[, 4][names(coef(model))]), ci_lower = plain(confint(model)[, 1])))
  new <- data[rownames(model.frame(model))[1:5], ]
  found$interval <- unname(suppressWarnings(predict(model, new, interval = "prediction", weights = new$.w)))
  terms <- c(labels(terms(model)), "Residuals")
  table <- function(x) list(df = x[terms, "Df"], sum_sq = x[terms, "Sum Sq"], p = x[terms, "Pr(>F)"])
  found$anova1 <- table(as.data.frame(anova(model)))
  found$anova2 <- table(suppressMessages(Anova(model, type = 2)))
  if (!anyNA(coef(model)) && !is.null(found$HC3)) {
    found$anova2_hc3 <- suppressMessages(Anova(model, vcov. = vcovHC(model, type = "HC3")))[terms, "F"]
    old <- options(contrasts = c("contr.sum", "contr.poly"))
    found$anova3 <- table(Anova(lm(in_r(formula), data, weights = .w), type = 3))
    options(old)
  }
  if (!is.null(groups)) {
    means <- emmeans(model, groups, weights = "proportional")
    pairs <- summary(pairs(means, reverse = TRUE), infer = TRUE)
    found$means <- list(factor = groups, estimate = summary(means)$emmean, se = summary(means)$SE,
                        pairs = as.character(pairs$contrast), p = pairs$p.value, ci_lower = pairs$lower.CL)
  }
  found
}

# By root finding, since confint() only interpolates the profile.
profile_ends <- function(model) {
  x <- model.matrix(model)
  end <- function(j, side) {
    b <- coef(model)[[j]]
    v <- vcov(model)
    excess <- function(value) {
      start <- (coef(model) + v[, j] / v[j, j] * (value - b))[-j]
      eta <- function(rest) drop(x[, -j] %*% rest) + x[, j] * value
      loss <- function(rest) -2 * sum(model$prior.weights * plogis((2 * model$y - 1) * eta(rest), log.p = TRUE))
      slope <- function(rest) -2 * drop(crossprod(x[, -j], model$prior.weights * (model$y - plogis(eta(rest)))))
      best <- optim(start, loss, slope, method = "BFGS", control = list(reltol = 1e-16, maxit = 5000, parscale = sqrt(diag(v))[-j]))
      best$value - deviance(model) - qchisq(0.95, 1)
    }
    uniroot(excess, sort(b + side * c(0.5, 4) * sqrt(v[j, j])), tol = 1e-12)$root
  }
  cbind(sapply(seq_len(ncol(x)), end, -1), sapply(seq_len(ncol(x)), end, 1))
}

logistic <- function(name, formula, cluster, weights = NULL) {
  data <- read.csv(files[[name]])
  data$.w <- if (is.null(weights)) 1 else data[[weights]]
  data$.mu <- 0.5
  for (round in 1:4) {  # Repeated, since R's standard errors lag one step behind its coefficients.
    model <- glm(in_r(formula), binomial, data, weights = .w, mustart = .mu, control = glm.control(epsilon = 1e-10))
    data$.mu <- fitted(model)
  }
  c(list(model = "logit", data = files[[name]], formula = formula, cluster = cluster, weights = weights),
    shared(model, data, cluster),
    list(deviance = deviance(model), null_deviance = model$null.deviance, aic = AIC(model),
         fitted = plain(fitted(model)), lr2 = suppressMessages(Anova(model))[["LR Chisq"]],
         lr1 = anova(model)$Deviance[-1],
         profile = if (!anyNA(coef(model))) profile_ends(model)))
}

firth <- function(name, formula) {
  data <- read.csv(files[[name]])
  start <- rep(0, ncol(model.matrix(in_r(formula), data)))
  model <- glm(in_r(formula), binomial, data, start = start, method = "brglmFit", type = "AS_mean",
               epsilon = 1e-11, maxit = 2000, slowit = 0.5)
  list(data = files[[name]], formula = formula, params = plain(coef(model)), bse = errors(model, vcov(model)))
}

answers <- list(
  fits = list(
    linear("penguins", "body_mass_g ~ flipper_length_mm + species + sex", "year", groups = "species"),
    linear("penguins", "body_mass_g ~ flipper_length_mm * species + sex * species", "year", "bill_depth_mm"),
    linear("penguins", "body_mass_g ~ bill_length_mm + species * island", "year"),
    linear("airquality", "log(Ozone) ~ Solar.R + poly(Wind, 2) + Temp + I(Temp^2) + C(Month)", "Day"),
    linear("mtcars", "mpg ~ wt * hp + C(cyl) + qsec + I(wt + qsec)", "carb", "disp"),
    linear("mtcars", "mpg ~ 0 + wt + hp", "carb"),
    linear("mtcars", "mpg ~ C(am) / wt + C(gear)", "carb"),
    linear("birthwt", "bwt ~ age + lwt + race + smoke", "ftv", "age", groups = "race"),
    linear("chicks", "weight ~ Time + I(Time^2) + C(Chick)", "Time"),
    logistic("birthwt", "low ~ age + lwt + race + smoke + ht", "ftv"),
    logistic("birthwt", "low ~ lwt * smoke + race + I(2 * lwt)", "ftv"),
    logistic("mtcars", "am ~ wt + hp", "carb")
  ),
  firth = list(firth("birthwt", "low ~ age + lwt + race + smoke + C(ptl)"), firth("mtcars", "am ~ wt + C(gear)"),
               firth("mtcars", "vs ~ qsec + wt"))
)
jsonlite::write_json(answers, "tests/r/answers.json", digits = I(15), auto_unbox = TRUE, na = "null", null = "null")
